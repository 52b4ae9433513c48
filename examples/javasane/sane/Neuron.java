package sane;

/** What activation writes. It outlasts a network, since each neuron of the population is one object. */
class Activation {
    public float sigout;
}

/** The genes, and the connections that are decoded from them. */
public class Neuron extends Activation {
    private final int pairs = Config.GENE_SIZE / 2;

    public float[] gene = new float[Config.GENE_SIZE];
    public boolean decoded;
    public int numin, numout;
    public int[] in_conn = new int[pairs], out_conn = new int[pairs];
    public float[] in_weight = new float[pairs], out_weight = new float[pairs];
    public float[] in_delta = new float[pairs], out_delta = new float[pairs];

    Neuron() {}
}
