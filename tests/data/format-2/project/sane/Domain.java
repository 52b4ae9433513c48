package sane;

public class Domain {
    /** XOR. Higher is better, and the best is 4. */
    static float Evaluate_net(Network net) {
        float total = 0;
        for (int k = 0; k < 4; k++) {
            int a = k & 1, b = k >> 1;
            net.input[0] = a;
            net.input[1] = b;
            net.input[2] = 1; // a constant input serves as a bias
            Sane_NN.Activate_net(net);
            total += 1 - Math.abs((a ^ b) - net.sigout[0]);
        }
        return total;
    }
}
