package sane;

import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Random;

/** The domains that use the engine's state, in one class so that it is compiled once. Config.GAME selects one. */
class Domain {
    static final Map<Neuron, Integer> NEURON_IDS = new IdentityHashMap<>();
    static final java.io.PrintStream OUT = System.out;
    static int callCount;

    static double Evaluate_net(Network net) {
        callCount++;
        switch (Config.GAME) {
            case 0: return print(Sane.generation + ":" + Sane.savefile);
            case 1: return print(Sane.myRandom.nextInt() + ":" + net.hidden[0].gene[1]);
            case 2: return print(Sane.myRandom.nextGaussian());
            case 3:
                if (callCount == 1) Sane.myRandom = new Random(77);
                return 1;
            case 4:
                for (Neuron neuron : net.hidden) {
                    print(NEURON_IDS.computeIfAbsent(neuron, key -> NEURON_IDS.size()));
                }
                return 1;
            case 5:
                float previous = net.hidden[0].sigout + net.hidden[1].sigout;
                Sane_NN.Activate_net(net);
                return previous + net.sigout[0];
            case 6:
                for (Neuron neuron : net.hidden) neuron.gene[1] = 42;
                return 1;
            case 7:
                Config.MUT_RATE = 50;
                Config.NUM_ATTEMPTS = 2;
                Config.NUM_BREED = Config.ELITE = 5;
                Config.TOP_NETS = 6;
                Config.SAVE_CYCLE = 2;
                return activate(net);
            case 8: return activate(net);
            case 9: return ++Config.NUM_HIDDEN;
            case 10: return ++Sane.generation;
            case 11: return callCount == 1 ? 1 : 0x1p-24 + 0x1p-50; // as a float, it is a tie that rounds to even
            case 12: return Sane_Util.Normal_dist(0, 1);
            default:
                System.err.println("stderr \u00e9");
                return print(ProcessHandle.current().pid() + ":" + callCount + ":" + Sane.generation);
        }
    }

    static double activate(Network net) {
        net.input[0] = 1;
        Sane_NN.Activate_net(net);
        return net.sigout[0];
    }

    static double print(Object value) {
        OUT.println(value);
        return 1;
    }
}
