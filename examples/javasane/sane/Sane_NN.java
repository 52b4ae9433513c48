package sane;

public class Sane_NN {
    public static void Build_net(Network net, Neuron[] team) {
        for (int slot = 0; slot < Config.NUM_HIDDEN; slot++) {
            net.hidden[slot] = team[slot];
            if (!team[slot].decoded) {
                decode(team[slot]);
            }
        }
    }

    public static void Activate_net(Network net) {
        java.util.Arrays.fill(net.sum, 0);
        for (int slot = 0; slot < Config.NUM_HIDDEN; slot++) {
            Neuron neuron = net.hidden[slot];
            double total = 0;
            for (int i = 0; i < neuron.numin; i++) {
                total += neuron.in_weight[i] * net.input[neuron.in_conn[i]];
            }
            neuron.sigout = logistic((float) total);
            for (int i = 0; i < neuron.numout; i++) {
                net.sum[neuron.out_conn[i]] += neuron.sigout * neuron.out_weight[i];
            }
        }
        net.winner = 0;
        for (int output = 0; output < Config.NUM_OUTPUTS; output++) {
            net.sigout[output] = logistic(net.sum[output]);
            net.winner = net.sum[output] >= net.sum[net.winner] ? output : net.winner;
        }
    }

    private static void decode(Neuron neuron) {
        neuron.numin = neuron.numout = 0;
        for (int at = 0; at < Config.GENE_SIZE; at += 2) {
            int label = (int) neuron.gene[at];
            if (label < Config.NUM_INPUTS) {
                neuron.in_conn[neuron.numin] = label;
                neuron.in_weight[neuron.numin++] = neuron.gene[at + 1];
            } else {
                neuron.out_conn[neuron.numout] = label - Config.NUM_INPUTS;
                neuron.out_weight[neuron.numout++] = neuron.gene[at + 1];
            }
        }
        neuron.decoded = true;
    }

    private static float logistic(float value) {
        return (float) (1 / (1 + Math.exp(-(double) value)));
    }
}
