package sane;

public class Config {
    public static int NUM_INPUTS = 3, NUM_OUTPUTS = 1, NUM_HIDDEN = 3, GENE_SIZE = 8;
    public static int POP_SIZE = 40, NUM_BREED = 8, ELITE = 8;
    public static int NUM_TRIALS = 10, TOP_NETS = 10, TOP_NETS_BREED = 2;
}
