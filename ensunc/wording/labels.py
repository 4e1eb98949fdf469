def describe_assumed(fitted): return "x"
