package bluesane;

import java.io.File;
import java.io.PrintWriter;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * Queries the user's classes in a separate process, which leaves the caller with no JVM and free to fork.
 *
 * Usage: Inspector QUERY CLASSPATH PREFIX [NAME=VALUE | NAME]...
 * It assigns each NAME=VALUE in Config. The query `constants` then prints the value of each NAME, and `outputs` prints
 * a network's `sigout` for each input. The environment names the files for its input and its results.
 */
public final class Inspector {
    public static void main(String[] arguments) throws Exception {
        int status = 0;
        try (PrintWriter results = new PrintWriter(System.getenv("BLUESANE_RESULTS"), "UTF-8")) {
            try {
                UserClasses classes = new UserClasses(arguments[1].split(File.pathSeparator), arguments[2]);
                Thread.currentThread().setContextClassLoader(classes.loader);
                for (int i = 3; i < arguments.length; i++) {
                    String[] parts = arguments[i].split("=");
                    Field constant = classes.findConstant(parts[0]);
                    if (parts.length == 2) {
                        classes.assignConstant(parts[0], parts[1]);
                    } else if (constant != null) {
                        results.println(parts[0] + "=" + constant.get(null));
                    }
                }
                if (arguments[0].equals("outputs")) {
                    printOutputs(classes, results);
                }
                results.println("done");
            } catch (Throwable error) {
                results.println(Bridge.describeError(error));
                status = 1;
            }
        }
        Runtime.getRuntime().halt(status); // a static initializer may have started threads
    }

    /** The input is big-endian: the counts of neurons, genes and inputs, then float32 genes and input vectors. */
    private static void printOutputs(UserClasses classes, PrintWriter results) throws Exception {
        ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(Paths.get(System.getenv("BLUESANE_INPUT"))));
        int hidden = bytes.getInt(), geneSize = bytes.getInt(), inputCount = bytes.getInt();
        FloatBuffer values = bytes.asFloatBuffer();
        float[] genes = new float[hidden * geneSize];
        values.get(genes);
        classes.findNetworkMembers();
        Method activateNet = classes.getMethod("Sane_NN", "Activate_net", classes.networkClass);
        Object[] team = classes.createTeam(hidden);
        for (int slot = 0; slot < hidden; slot++) {
            team[slot] = classes.loadGenes(classes.createNeuron(), genes, slot, geneSize);
        }
        Object net = classes.createNetwork();
        classes.buildNetwork(net, team);
        int outputCount = ((float[]) classes.sigout.get(net)).length;
        while (values.hasRemaining()) {
            values.get((float[]) classes.input.get(net), 0, inputCount);
            activateNet.invoke(null, net);
            for (int output = 0; output < outputCount; output++) {
                results.print(((float[]) classes.sigout.get(net))[output]);
                results.print(' ');
            }
            results.println();
        }
    }
}
