"""Money, invoices and statements."""
