def lower_gather(op, builder):
    return None


lower_scatter = lower_gather
