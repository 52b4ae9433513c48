package bluesane;

import java.lang.invoke.MethodType;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** JavaSANE's evaluation loop, on the user's classes. */
final class Evaluator {
    private static final String[] SHARED_ARRAYS = {"gene", "in_weight", "out_weight", "in_delta", "out_delta"};

    private final UserClasses classes;
    private final Globals globals;
    private final Globals.Variable attemptCount, keptCount;
    private final Method evaluateNet;
    private final Field neuronSigout; // null if it is not declared
    private final List<Field> sharedArrays = new ArrayList<>();
    private Object[] population = {}; // one object for each row of the genes, for a complete run
    private Object net;
    private int netSize;

    Evaluator(UserClasses classes, String[] settingNames) throws Exception {
        this.classes = classes;
        classes.findNetworkMembers();
        evaluateNet = classes.getMethod("Domain", "Evaluate_net", classes.networkClass);
        Class<?> resultType = MethodType.methodType(evaluateNet.getReturnType()).unwrap().returnType();
        if (!resultType.isPrimitive() || resultType == boolean.class || resultType == void.class) {
            throw new InvalidDomainException("Evaluate_net must return a number, got " + evaluateNet);
        }
        globals = new Globals(classes, settingNames);
        attemptCount = globals.find("Config.NUM_ATTEMPTS");
        keptCount = globals.find("Config.TOP_NETS");
        Field sigout = UserClasses.findField(classes.neuronClass, "sigout");
        neuronSigout = sigout != null && sigout.getType() == float.class ? sigout : null;
        for (String name : SHARED_ARRAYS) {
            Field field = UserClasses.findField(classes.neuronClass, name);
            if (field != null && field.getType() == float[].class) {
                sharedArrays.add(field);
            }
        }
    }

    void score(Batch batch) throws Exception {
        boolean isGeneration = batch.order != null;
        globals.set("Config.NUM_HIDDEN", batch.hidden);
        globals.set("Config.GENE_SIZE", batch.geneSize);
        if (batch.generation >= 0) {
            globals.set("Sane.generation", batch.generation);
        }
        if (batch.savefile != null) {
            globals.set("Sane.savefile", batch.savefile);
        }
        if (isGeneration) {
            RandomState.set(globals.getRandom(), batch.streamState);
            loadPopulation(batch);
        } else if (!batch.isContinuation || batch.isParallel) {
            globals.getRandom().setSeed(batch.seed);
        }
        long initialStreamState = batch.isParallel ? RandomState.get(globals.getRandom()) : 0;
        if (!batch.isContinuation || netSize != batch.hidden) {
            net = classes.createNetwork();
            netSize = batch.hidden;
        }
        copyState(batch, true);
        batch.fitness = new double[batch.teams.length / batch.hidden];
        for (int index = 0; index < batch.fitness.length && !batch.isCancelled; batch.evaluatedCount = ++index) {
            try {
                batch.fitness[index] = scoreNetwork(batch, index);
            } finally { // an assignment may be the cause of an exception
                checkAssignments(batch);
            }
            if (batch.conflict != null) {
                return;
            }
        }
        copyState(batch, false);
        if (isGeneration) {
            batch.streamState = RandomState.get(globals.getRandom());
            for (int row = 0; row < population.length; row++) {
                System.arraycopy(classes.gene.get(population[row]), 0, batch.genes, row * batch.geneSize, batch.geneSize);
            }
        } else if (batch.isParallel && RandomState.get(globals.getRandom()) != initialStreamState) {
            batch.conflict = "draws from Sane.myRandom";
        }
    }

    private void loadPopulation(Batch batch) throws Exception {
        if (batch.generation == 0 || population.length != batch.order.length) {
            population = new Object[batch.order.length];
            for (int row = 0; row < population.length; row++) {
                population[row] = classes.createNeuron();
            }
        }
        for (int row = 0; row < population.length; row++) {
            classes.loadGenes(population[row], batch.genes, row, batch.geneSize);
        }
    }

    private float scoreNetwork(Batch batch, int index) throws Exception {
        if (!batch.carriesState) {
            globals.getRandom().setSeed(batch.seed);
            net = classes.createNetwork();
        }
        Object[] team = batch.order != null ? selectTeam(batch, index) : createTeam(batch, index);
        classes.buildNetwork(net, team);
        return batch.isParallel ? sumAttemptsInWorker(batch, team) : sumAttempts(batch);
    }

    /** A random team is drawn just before its evaluation, since the domain may draw from the same stream. */
    private Object[] selectTeam(Batch batch, int index) throws Exception {
        boolean isRandom = index >= Globals.getAssignedInt(keptCount, batch.keptCount);
        Object[] team = classes.createTeam(batch.hidden);
        for (int slot = 0, offset = index * batch.hidden; slot < batch.hidden; slot++, offset++) {
            if (isRandom) {
                long draw = Math.abs((long) globals.getRandom().nextInt());
                batch.teams[offset] = batch.order[(int) (draw % population.length)];
            }
            team[slot] = population[batch.teams[offset]];
        }
        return team;
    }

    private Object[] createTeam(Batch batch, int index) throws Exception {
        Object[] team = classes.createTeam(batch.hidden);
        for (int slot = 0, offset = index * batch.hidden; slot < batch.hidden; slot++, offset++) {
            team[slot] = classes.loadGenes(classes.createNeuron(), batch.genes, batch.teams[offset], batch.geneSize);
        }
        return team;
    }

    private float sumAttempts(Batch batch) throws Exception {
        Globals.Variable limit = batch.order != null ? attemptCount : null;
        float total = 0;
        for (int attempt = 0; attempt < Globals.getAssignedInt(limit, batch.attempts) && !batch.isCancelled; attempt++) {
            Object result = evaluateNet.invoke(null, net);
            if (result instanceof Double) { // as in `total += Evaluate_net(net)`, which rounds after adding a double
                total += (Double) result;
            } else {
                total += result instanceof Character ? (Character) result : ((Number) result).floatValue();
            }
        }
        return total;
    }

    /**
     * A worker cannot share neurons with the others, so it detects a domain that depends on sharing them.
     *
     * The neurons start with the previous network's mean `sigout`, which is part of the state. So a domain that reads
     * it is found to depend on the previous network. A change to a neuron's arrays is a conflict.
     */
    private float sumAttemptsInWorker(Batch batch, Object[] team) throws Exception {
        int last = batch.state.length - 1;
        List<float[]> copies = new ArrayList<>();
        for (Object neuron : team) {
            if (neuronSigout != null) {
                neuronSigout.setFloat(neuron, (float) batch.state[last]);
            }
            for (Field field : sharedArrays) {
                float[] array = (float[]) field.get(neuron);
                copies.add(array == null ? null : array.clone());
            }
        }
        float total = sumAttempts(batch);
        batch.state[last] = 0;
        int copyIndex = 0;
        for (Object neuron : team) {
            batch.state[last] += neuronSigout == null ? 0 : neuronSigout.getFloat(neuron) / team.length;
            for (Field field : sharedArrays) {
                if (!Arrays.equals((float[]) field.get(neuron), copies.get(copyIndex++))) {
                    batch.conflict = "changes Neuron." + field.getName();
                }
            }
        }
        return total;
    }

    private void checkAssignments(Batch batch) throws IllegalAccessException {
        batch.assignments = globals.listAssignments().toArray(new String[0]);
        for (String assignment : batch.assignments) {
            if (!Arrays.asList(batch.assignableNames).contains(assignment.substring(0, assignment.indexOf(' ')))) {
                batch.conflict = "assigns " + assignment;
            }
        }
    }

    private void copyState(Batch batch, boolean intoNetwork) throws Exception {
        double[] state = batch.state;
        int winnerIndex = state.length - 2, outputCount = (winnerIndex - batch.inputCount) / 2;
        int[] starts = {0, batch.inputCount, batch.inputCount + outputCount, winnerIndex};
        Field[] signals = {classes.input, classes.sigout, classes.sum};
        for (int block = 0; block < signals.length; block++) {
            float[] array = (float[]) signals[block].get(net);
            for (int i = 0; i < Math.min(array.length, starts[block + 1] - starts[block]); i++) {
                if (intoNetwork) {
                    array[i] = (float) state[starts[block] + i];
                } else {
                    state[starts[block] + i] = array[i];
                }
            }
        }
        if (intoNetwork) {
            classes.winner.setInt(net, (int) state[winnerIndex]);
        } else {
            state[winnerIndex] = classes.winner.getInt(net);
        }
    }
}
