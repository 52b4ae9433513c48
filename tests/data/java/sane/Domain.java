package sane;

import tools.*;

/** Every test's domain in one, so that it is compiled once. Config.GAME chooses. */
public class Domain {
    static int calls;

    static float Evaluate_net(Network net) throws InterruptedException {
        calls++;
        float fitness = (float) play(net);
        if (Config.LOGGED) {
            System.out.println(fitness);
        }
        return fitness;
    }

    static double play(Network net) throws InterruptedException {
        switch (Config.GAME) {
            case 1: return count(net);
            case 2: return xor(net, true);
            case 3: return calls;
            case 4: return net.input[calls > 25 ? 99 : 0];
            case 5:
                if (calls > 25) System.exit(7);
                return xor(net, false);
            case 6:
                if (calls > 25) hang();
                return xor(net, false);
            case 7: return xor(net, false) + new java.util.Random().nextGaussian();
            case 8:
                Thread.sleep(20);
                return xor(net, false);
            default: return xor(net, false);
        }
    }

    static double xor(Network net, boolean feedsBack) {
        double total = 0;
        for (int k = 0; k < 4; k++) {
            net.input[0] = Bits.of(k, 0);
            net.input[1] = Bits.of(k, 1);
            net.input[2] = feedsBack ? net.sigout[0] : 1;
            Sane_NN.Activate_net(net);
            if (feedsBack) {
                net.input[3] = net.sigout[0];
            }
            total += 1 - Math.abs((Bits.of(k, 0) ^ Bits.of(k, 1)) - (double) net.sigout[0]);
        }
        return total;
    }

    static double count(Network net) {
        double total = 0;
        for (int k = 0; k < 16; k++) {
            for (int place = 0; place < 4; place++) {
                net.input[place] = Bits.of(k, place) - 0.25F;
            }
            Sane_NN.Activate_net(net);
            total += net.winner == Integer.bitCount(k) % 3 ? 1 : 0;
        }
        return total;
    }

    static void hang() throws InterruptedException {
        java.util.concurrent.Executors.newFixedThreadPool(1).execute(() -> System.out.println("hanging"));
        Thread.sleep(Long.MAX_VALUE);
    }
}
