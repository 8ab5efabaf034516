class Invoice:
    def __init__(self, customer, lines=[]):
        self.customer = customer
        self.lines = lines

    def add(self, description, cents):
        self.lines.append((description, cents))

    def total(self):
        return sum(cents for _, cents in self.lines)
