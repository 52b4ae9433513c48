package bluesane;

/** The arguments and results of one call from Python. `BatchContext` in domains.py describes the conditions. */
public final class Batch {
    public float[] genes; // [neuron, gene]; in a generation, the domain's changes are written back
    public int[] teams; // [network, slot] rows of `genes`; in a generation, refilled teams are written back
    public int hidden, geneSize, inputCount, attempts;
    public double[] state; // input, sigout, sum, winner and Neuron.sigout; overwritten with the final state
    public long seed; // of Sane.myRandom, outside a generation
    public int generation = -1; // a negative value leaves Sane.generation unchanged
    public String savefile;
    public boolean carriesState, isContinuation, isParallel;
    public String[] assignableNames = {}; // the variables that the domain may assign

    // These are set only for a complete generation, whose `genes` are the population.
    public int[] order; // the rows of `genes`, best first
    public int keptCount; // TOP_NETS
    public long streamState; // of stream A; overwritten with the final state

    public double[] fitness;
    public String[] assignments = {};
    public String conflict; // what the domain did that these conditions cannot reproduce; it ends the batch
    public volatile int evaluatedCount;
    volatile boolean isCancelled;
}
