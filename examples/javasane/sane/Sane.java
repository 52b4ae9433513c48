package sane;

import java.util.Random;

/** The engine's state. bluesane sets these fields during a run. */
public class Sane {
    public static int generation; // counted from 0
    public static String savefile; // POPFILE
    public static Random myRandom = new Random(); // seeded with SEED; evolution draws from it too
}
