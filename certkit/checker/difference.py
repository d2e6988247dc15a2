def first_difference(a,b): return None
