package sane;

/** Usage: PlainLoop EVALUATIONS DEALS. Or PlainLoop calibrate SECONDS, which prints the DEALS that take that long. */
public class PlainLoop {
    public static void main(String[] arguments) {
        if (arguments[0].equals("calibrate")) {
            Config.DEALS = 5000;
            evaluate(60); // lets the JIT compile the domain
            long startTime = System.nanoTime();
            evaluate(30);
            double seconds = (System.nanoTime() - startTime) / 30e9;
            System.out.println(Math.round(Config.DEALS * Double.parseDouble(arguments[1]) / seconds));
        } else {
            Config.DEALS = Integer.parseInt(arguments[1]);
            evaluate(Integer.parseInt(arguments[0]));
        }
    }

    static void evaluate(int count) {
        Network net = new Network();
        Neuron[] team = new Neuron[Config.NUM_HIDDEN];
        for (int slot = 0; slot < team.length; slot++) {
            team[slot] = new Neuron();
        }
        for (int index = 0; index < count; index++) {
            Sane_NN.Build_net(net, team);
            Domain.Evaluate_net(net);
        }
    }
}
