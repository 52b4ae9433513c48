package bluesane;

import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;

/** The static fields of Config and Sane, which the engine shares with a domain. Any of them may be undeclared. */
final class Globals {
    private final UserClasses classes;
    private final Map<String, Variable> variables = new LinkedHashMap<>(); // by qualified name
    private final Field myRandom;
    private final Random defaultRandom = new Random(0);

    /** A field, with the last value that the engine gave it. */
    static final class Variable {
        final Field field;
        Object expected;

        Variable(Field field) throws IllegalAccessException {
            this.field = field;
            expected = field.get(null);
        }

        boolean isAssigned() throws IllegalAccessException {
            return !Objects.equals(field.get(null), expected);
        }
    }

    Globals(UserClasses classes, String[] settingNames) throws ReflectiveOperationException {
        this.classes = classes;
        for (String name : settingNames) {
            addVariable("Config." + name, classes.findConstant(name));
        }
        Class<?> sane;
        try {
            sane = classes.findClass("Sane");
        } catch (ClassNotFoundException | LinkageError missing) {
            sane = null; // so the domain cannot use it either
        }
        addVariable("Sane.generation", UserClasses.findField(sane, "generation"));
        addVariable("Sane.savefile", UserClasses.findField(sane, "savefile"));
        myRandom = UserClasses.findField(sane, "myRandom");
    }

    private void addVariable(String name, Field field) throws IllegalAccessException {
        if (field != null) {
            variables.put(name, new Variable(field));
        }
    }

    /** Returns the variable, or null if it is not declared. */
    Variable find(String name) {
        return variables.get(name);
    }

    void set(String name, Object value) throws ReflectiveOperationException, InvalidDomainException {
        Variable variable = variables.get(name);
        if (variable == null) {
            return;
        }
        if (name.startsWith("Config.")) {
            classes.assignConstant(variable.field.getName(), value.toString());
        } else {
            variable.field.set(null, value);
        }
        variable.expected = variable.field.get(null);
    }

    /** Returns the value that the domain has assigned to `variable`, or else `defaultValue`. */
    static int getAssignedInt(Variable variable, int defaultValue) throws IllegalAccessException {
        return variable != null && variable.isAssigned() ? ((Number) variable.field.get(null)).intValue() : defaultValue;
    }

    /** Returns each variable that the domain has assigned, as `NAME = VALUE`. */
    List<String> listAssignments() throws IllegalAccessException {
        List<String> assignments = new ArrayList<>();
        for (Map.Entry<String, Variable> entry : variables.entrySet()) {
            if (entry.getValue().isAssigned()) {
                assignments.add(entry.getKey() + " = " + entry.getValue().field.get(null));
            }
        }
        return assignments;
    }

    /** Returns stream A. The field is read each time, since a domain may replace the generator. */
    Random getRandom() throws IllegalAccessException {
        if (myRandom == null) {
            return defaultRandom;
        }
        if (myRandom.get(null) == null) {
            myRandom.set(null, defaultRandom);
        }
        return (Random) myRandom.get(null);
    }
}
