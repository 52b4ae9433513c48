def evaluate_net(net):
    total = 0
    for case in range(4):
        left, right = case & 1, case >> 1
        net.input[:] = left, right, 1
        net.activate()
        total += 1 - abs((left ^ right) - net.sigout[0])
    return total
