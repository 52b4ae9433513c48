"""A JavaSANE user's Domain.java, compiled by their JDK and run through JPype."""
