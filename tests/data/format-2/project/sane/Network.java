package sane;

public class Network {
    public float[] input = new float[Config.NUM_INPUTS];
    public float[] sigout = new float[Config.NUM_OUTPUTS], sum = new float[Config.NUM_OUTPUTS];
    public int winner;
    public Neuron[] hidden = new Neuron[Config.NUM_HIDDEN];

    Network() {}
}
