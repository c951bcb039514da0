"""Many runs: planning, launching and comparing trials."""
