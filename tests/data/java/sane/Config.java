package sane;

/** Tests lay this folder over the stand-in for JavaSANE in examples/javasane. */
public class Config {
    public static int POP_SIZE = 1000;
    public static int GENE_SIZE = 24;
    public static int NUM_HIDDEN = 12;
    public static int NUM_INPUTS = 3;
    public static int NUM_OUTPUTS = 1;
    public static int NUM_BREED = 200, ELITE = 200;
    public static int MUT_RATE = 2;
    public static int NUM_TRIALS = 100, TOP_NETS = 100, TOP_NETS_BREED = 20;
    public static int NUM_ATTEMPTS = 1;
    public static int SAVE_CYCLE = 25;
    public static boolean RANDOM_POP = true;

    public static int GAME = 0; /* which of the test domain's games is played */
    public static boolean LOGGED = false;
}
