package sane;

/** This directory stands in for JavaSANE's classes: the members that a domain sees, and none of its code. */
public class Config {
    public static int NUM_INPUTS = 3;
    public static int NUM_OUTPUTS = 1;
    public static int NUM_HIDDEN = 12;
    public static int GENE_SIZE = 24; // a label and a weight for each of a neuron's connections
}
