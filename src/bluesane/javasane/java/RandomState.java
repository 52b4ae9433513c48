package bluesane;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.nio.ByteBuffer;
import java.util.Random;

/** Reads and writes the 48-bit state of a java.util.Random in place, since a domain may keep a reference to it. */
final class RandomState {
    private static final long MULTIPLIER = 0x5DEECE66DL, INCREMENT = 11;
    private static final long MAX_STEPS = 1L << 32; // more than any generation's breeding draws
    // The serialized form ends with haveNextNextGaussian, nextNextGaussian, seed, and a one-byte marker.
    private static final int STATE_FROM_END = 9, HAS_GAUSSIAN_FROM_END = 18;

    static long get(Random random) throws IOException, InvalidDomainException {
        return getState(serialize(random));
    }

    static void set(Random random, long state) throws IOException, InvalidDomainException {
        ByteBuffer form = serialize(random);
        long steps = countSteps(getState(form), state);
        if (form.get(form.limit() - HAS_GAUSSIAN_FROM_END) == 0 || steps > MAX_STEPS) {
            random.setSeed(state ^ MULTIPLIER);
            return;
        }
        for (; steps > 0; steps--) { // setSeed would discard the value that nextGaussian has cached
            random.nextInt();
        }
    }

    /** Returns the number of draws from `state` to `target`. A jump of 2^k draws flips bit k, and no lower bit. */
    private static long countSteps(long state, long target) {
        long multiplier = MULTIPLIER, increment = INCREMENT, steps = 0;
        for (long bit = 1; bit < 1L << 48; bit <<= 1) {
            if (((state ^ target) & bit) != 0) {
                state = state * multiplier + increment;
                steps |= bit;
            }
            increment *= multiplier + 1;
            multiplier *= multiplier;
        }
        return steps;
    }

    private static long getState(ByteBuffer form) {
        return form.getLong(form.limit() - STATE_FROM_END);
    }

    private static ByteBuffer serialize(Random random) throws IOException, InvalidDomainException {
        if (random.getClass() != Random.class) {
            throw new InvalidDomainException(
                "Sane.myRandom must be a java.util.Random, since breeding draws from it, got " + random.getClass());
        }
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream stream = new ObjectOutputStream(bytes)) {
            stream.writeObject(random);
        }
        return ByteBuffer.wrap(bytes.toByteArray());
    }
}
