package sane;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/** XOR, and then Config.DEALS deals of cards, which allocate, compute and print. */
public class Domain {
    static final int DEALS_PER_LINE = 50;

    static float Evaluate_net(Network net) {
        float fitness = 0;
        for (int k = 0; k < 4; k++) {
            net.input[0] = k & 1;
            net.input[1] = k >> 1;
            net.input[2] = 1;
            Sane_NN.Activate_net(net);
            fitness += 1 - Math.abs((k & 1 ^ k >> 1) - net.sigout[0]);
        }
        long points = 0;
        for (int deal = 1; deal <= Config.DEALS; deal++) {
            points += dealHand(deal);
            if (deal % DEALS_PER_LINE == 0) {
                System.out.println("deal " + deal + ": " + points);
            }
        }
        return fitness;
    }

    static int dealHand(int deal) {
        List<int[]> cards = new ArrayList<>();
        for (int index = 0; index < 52; index++) {
            int[] card = new int[16];
            card[0] = index * (deal % 50 + 2) % 53;
            cards.add(card);
        }
        cards.sort(Comparator.comparingInt(card -> card[0]));
        return cards.get(deal % 52)[0];
    }
}
