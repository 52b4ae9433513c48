package tools;

/** Another package of the user's. */
public class Bits {
    public static int of(int number, int place) {
        return number >> place & 1;
    }
}
