package sane;

/** bench/javasane.py copies this directory over examples/javasane. */
public class Config {
    public static int NUM_INPUTS = 3;
    public static int NUM_OUTPUTS = 1;
    public static int NUM_HIDDEN = 12;
    public static int GENE_SIZE = 24; // a label and a weight for each of a neuron's connections
    public static int DEALS = 0; // in each evaluation; with none, the domain is light
}
