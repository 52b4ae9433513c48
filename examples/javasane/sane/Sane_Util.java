package sane;

public class Sane_Util {
    /** Draws from a normal distribution with Sane.myRandom, by the polar method. */
    public static float Normal_dist(double mean, double deviation) {
        while (true) {
            double u = 2 * Sane.myRandom.nextDouble() - 1, v = 2 * Sane.myRandom.nextDouble() - 1;
            double radius = u * u + v * v;
            if (radius < 1) {
                return (float) (v * Math.sqrt(-2 * (Math.log(radius) / radius)) * deviation + mean);
            }
        }
    }
}
