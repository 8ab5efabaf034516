def recognises(file):
    return False
