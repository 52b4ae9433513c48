"""Many runs, and the statistics that compare them."""
