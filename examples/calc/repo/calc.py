def add(a, b):
    return a - b


def halve(a):
    return a // 2
