package bluesane;

/** An error in the user's sources or settings, which is reported without a stack trace. */
final class InvalidDomainException extends Exception {
    InvalidDomainException(String message) {
        super(message);
    }
}
