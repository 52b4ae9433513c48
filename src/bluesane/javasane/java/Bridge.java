package bluesane;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/**
 * Evaluates a batch of networks for each call from Python.
 *
 * Each bridge loads the user's classes with a new class loader, and runs them on a separate thread, so that Python
 * can handle Ctrl-C. The public fields hold the result once awaitCompletion has returned true.
 */
public final class Bridge {
    private static final long STACK_BYTES = 16L << 20;
    private static final int IDLE_SECONDS = 10, MAX_FRAMES = 5;
    private static final InheritableThreadLocal<Bridge> OWNER = new InheritableThreadLocal<>();
    private static volatile Bridge latest; // the owner of threads that inherit none, such as the common pool's

    public volatile int exitStatus;
    public volatile boolean hasExited;
    public volatile String errorMessage;

    private final UserClasses classes;
    private final ThreadPoolExecutor executor;
    private final Semaphore completion = new Semaphore(0);
    private final OutputCapture capture = new OutputCapture();
    private volatile boolean isCapturing;
    private volatile Batch batch = new Batch();
    private Evaluator evaluator;

    private interface Job {
        void run() throws Exception;
    }

    public Bridge(String[] classpath, String prefix) throws IOException {
        classes = new UserClasses(classpath, prefix);
        executor = new ThreadPoolExecutor(1, 1, IDLE_SECONDS, TimeUnit.SECONDS, new LinkedBlockingQueue<>(), job -> {
            Thread thread = new Thread(null, job, "main", STACK_BYTES);
            thread.setDaemon(true);
            thread.setContextClassLoader(classes.loader);
            return thread;
        });
        executor.allowCoreThreadTimeOut(true);
    }

    /** Assigns the constants in Config, and finds the members. Later assignments to `settingNames` are detected. */
    public void initialize(String[] names, String[] values, String[] settingNames) {
        submit(() -> {
            for (int i = 0; i < names.length; i++) {
                classes.assignConstant(names[i], values[i]);
            }
            evaluator = new Evaluator(classes, settingNames);
        });
    }

    public void score(Batch batch) {
        this.batch = batch;
        submit(() -> evaluator.score(batch));
    }

    /** Prepares for `startCapture`. Call it before the user's classes load. */
    public static void installCapture() throws IOException {
        OutputCapture.install();
    }

    public void startCapture() {
        isCapturing = true;
    }

    /** Returns what the domain has printed since the last call. `isFinal` ends the capture. */
    public byte[] drainOutput(boolean isFinal) {
        isCapturing &= !isFinal;
        return capture.drain(isFinal);
    }

    static OutputCapture getCurrentCapture() {
        Bridge owner = OWNER.get();
        owner = owner != null && owner.isCapturing ? owner : latest;
        return owner != null && owner.isCapturing ? owner.capture : null;
    }

    public boolean awaitCompletion(int milliseconds) throws InterruptedException {
        return completion.tryAcquire(milliseconds, TimeUnit.MILLISECONDS);
    }

    /** The evaluation in progress cannot be stopped, but no other starts. */
    public void cancel() {
        batch.isCancelled = true;
    }

    /** Replaces the user's calls to System.exit, and likewise never returns. */
    public static void exit(int status) {
        Bridge owner = OWNER.get();
        if (owner == null) {
            System.exit(status);
        }
        owner.exitStatus = status;
        owner.hasExited = true;
        owner.cancel();
        owner.signalCompletion();
        while (true) {
            LockSupport.park();
        }
    }

    public static boolean hasLingeringThreads() {
        for (Thread other : Thread.getAllStackTraces().keySet()) {
            if (!other.isDaemon() && other != Thread.currentThread()) {
                return true;
            }
        }
        return false;
    }

    private void submit(Job job) {
        errorMessage = null;
        latest = this;
        executor.execute(() -> {
            OWNER.set(this);
            try {
                job.run();
            } catch (Throwable error) {
                errorMessage = "the domain threw an exception"; // remains if formatting runs out of memory
                errorMessage = describeError(error);
            } finally {
                signalCompletion();
            }
        });
    }

    private void signalCompletion() {
        System.out.flush();
        System.err.flush();
        completion.release();
    }

    static String describeError(Throwable error) {
        if (error instanceof InvalidDomainException) {
            return error.getMessage();
        } else if (error instanceof ReflectiveOperationException && !(error instanceof InvocationTargetException)) {
            return "the domain, or the JavaSANE beside it or on the classpath, lacks a member: " + error;
        }
        return "the domain threw " + formatError(error);
    }

    /** Returns Java's message with the innermost stack frames, down to the first frame of this package. */
    private static String formatError(Throwable error) {
        while ((error instanceof InvocationTargetException || error instanceof ExceptionInInitializerError)
            && error.getCause() != null) {
            error = error.getCause();
        }
        StringBuilder message = new StringBuilder(error.toString());
        int frameCount = 0, jdkFrameCount = 0;
        for (StackTraceElement frame : error.getStackTrace()) {
            String owner = frame.getClassName();
            if (owner.startsWith("bluesane.") || frameCount == MAX_FRAMES) {
                break;
            }
            boolean isJdkFrame = owner.startsWith("java.") || owner.startsWith("jdk.") || owner.startsWith("sun.");
            if (!isJdkFrame || frameCount == 0 && jdkFrameCount++ == 0) {
                message.append("\n  at ").append(frame);
                frameCount += isJdkFrame ? 0 : 1;
            }
        }
        return error.getCause() == null ? message.toString() : message + "\ncaused by " + error.getCause();
    }
}
