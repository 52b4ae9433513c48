package bluesane;

import java.io.File;
import java.io.IOException;
import java.lang.reflect.Array;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.net.URL;
import java.net.URLClassLoader;

/** Reflective access to the user's classes. Each instance has a new class loader, and so separate static state. */
final class UserClasses {
    final ClassLoader loader;
    private final String prefix;

    Class<?> networkClass, neuronClass;
    private Constructor<?> networkConstructor, neuronConstructor;
    private Method buildNet;
    Field gene, input, sigout, sum, winner;
    private Field decoded;

    UserClasses(String[] classpath, String prefix) throws IOException {
        URL[] urls = new URL[classpath.length];
        for (int i = 0; i < urls.length; i++) {
            urls[i] = new File(classpath[i]).toURI().toURL();
        }
        this.prefix = prefix;
        loader = new URLClassLoader(urls, UserClasses.class.getClassLoader());
    }

    /** Finds the members of Network, Neuron and Sane_NN. It runs none of their code. */
    void findNetworkMembers() throws ReflectiveOperationException {
        networkClass = findClass("Network");
        neuronClass = findClass("Neuron");
        networkConstructor = networkClass.getDeclaredConstructor();
        networkConstructor.setAccessible(true);
        neuronConstructor = neuronClass.getDeclaredConstructor();
        neuronConstructor.setAccessible(true);
        buildNet = getMethod("Sane_NN", "Build_net", networkClass, createTeam(0).getClass());
        gene = getField(neuronClass, "gene");
        decoded = getField(neuronClass, "decoded");
        input = getField(networkClass, "input");
        sigout = getField(networkClass, "sigout");
        sum = getField(networkClass, "sum");
        winner = getField(networkClass, "winner");
    }

    Object createNetwork() throws ReflectiveOperationException {
        return networkConstructor.newInstance();
    }

    Object createNeuron() throws ReflectiveOperationException {
        return neuronConstructor.newInstance();
    }

    Object[] createTeam(int size) {
        return (Object[]) Array.newInstance(neuronClass, size);
    }

    /** Gives `neuron` that `row` of `genes`, which is [neuron, gene], and returns it. */
    Object loadGenes(Object neuron, float[] genes, int row, int geneSize) throws ReflectiveOperationException {
        System.arraycopy(genes, row * geneSize, gene.get(neuron), 0, geneSize);
        decoded.setBoolean(neuron, false);
        return neuron;
    }

    void buildNetwork(Object net, Object[] team) throws ReflectiveOperationException {
        buildNet.invoke(null, net, team);
    }

    /** Returns the field of Config, or null if it is not declared. */
    Field findConstant(String name) throws ClassNotFoundException {
        return findField(findClass("Config"), name);
    }

    void assignConstant(String name, String text) throws ReflectiveOperationException, InvalidDomainException {
        Field constant = findConstant(name);
        if (constant == null) {
            return; // so no Java code can read it
        }
        Object value = parseLiteral(text, constant.getType());
        if (value == null) {
            throw new InvalidDomainException(
                "Config." + name + " is of the type " + constant.getType() + ", so it cannot be " + text);
        } else if (value.equals(constant.get(null))) {
            return;
        } else if (Modifier.isFinal(constant.getModifiers())) {
            throw new InvalidDomainException("Config." + name + " is final, so it cannot become " + text);
        }
        constant.set(null, value);
    }

    private static Object parseLiteral(String text, Class<?> type) {
        try {
            if (type == int.class) return Integer.valueOf(text);
            if (type == long.class) return Long.valueOf(text);
            if (type == short.class) return Short.valueOf(text);
            if (type == byte.class) return Byte.valueOf(text);
            if (type == float.class) return Float.valueOf(text);
            if (type == double.class) return Double.valueOf(text);
        } catch (NumberFormatException invalid) {
            return null;
        }
        return type == boolean.class && (text.equals("true") || text.equals("false")) ? Boolean.valueOf(text) : null;
    }

    Class<?> findClass(String name) throws ClassNotFoundException {
        return Class.forName(prefix + name, false, loader);
    }

    /** Returns a static method that the class `owner` declares or inherits. */
    Method getMethod(String owner, String name, Class<?>... parameters) throws ReflectiveOperationException {
        for (Class<?> type = findClass(owner); type != null; type = type.getSuperclass()) {
            try {
                Method method = type.getDeclaredMethod(name, parameters);
                if (Modifier.isStatic(method.getModifiers())) {
                    method.setAccessible(true);
                    return method;
                }
            } catch (NoSuchMethodException missing) {
                continue;
            }
        }
        throw new NoSuchMethodException("static " + prefix + owner + "." + name);
    }

    /** Returns a field that `owner` declares or inherits, or null. */
    static Field findField(Class<?> owner, String name) {
        if (owner == null) {
            return null;
        }
        try {
            Field field = owner.getDeclaredField(name);
            field.setAccessible(true);
            return field;
        } catch (NoSuchFieldException missing) {
            Field field = findField(owner.getSuperclass(), name);
            for (Class<?> parent : owner.getInterfaces()) {
                field = field == null ? findField(parent, name) : field;
            }
            return field;
        }
    }

    private static Field getField(Class<?> owner, String name) throws NoSuchFieldException {
        Field field = findField(owner, name);
        if (field == null) {
            throw new NoSuchFieldException(owner.getName() + "." + name);
        }
        return field;
    }
}
