package bluesane;

import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.io.UnsupportedEncodingException;
import java.util.Arrays;

/** Collects what a domain prints, for Python to write to a log. */
final class OutputCapture {
    private static boolean isInstalled;
    private final ByteArrayOutputStream buffer = new ByteArrayOutputStream();

    /** Replaces System.out and System.err for good, since a domain may keep a reference to either. */
    static synchronized void install() throws UnsupportedEncodingException {
        if (!isInstalled) {
            System.setOut(new PrintStream(new Router(System.out), true, "UTF-8"));
            System.setErr(new PrintStream(new Router(System.err), true, "UTF-8"));
            isInstalled = true;
        }
    }

    /** Removes and returns the bytes so far. Unless `isFinal`, a partial last line stays, as other workers write too. */
    byte[] drain(boolean isFinal) {
        synchronized (buffer) {
            byte[] bytes = buffer.toByteArray();
            int end = bytes.length;
            while (!isFinal && end > 0 && bytes[end - 1] != '\n') {
                end--;
            }
            buffer.reset();
            buffer.write(bytes, end, bytes.length - end);
            return Arrays.copyOf(bytes, end);
        }
    }

    private static final class Router extends OutputStream {
        private final PrintStream original;

        Router(PrintStream original) {
            this.original = original;
        }

        @Override
        public void write(int value) {
            write(new byte[] {(byte) value}, 0, 1);
        }

        @Override
        public void write(byte[] bytes, int offset, int length) {
            OutputCapture capture = Bridge.getCurrentCapture();
            if (capture == null) {
                original.write(bytes, offset, length);
            } else {
                capture.buffer.write(bytes, offset, length);
            }
        }

        @Override
        public void flush() {
            original.flush();
        }
    }
}
