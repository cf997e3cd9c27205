"""The ledger: tables, transitions and queries. All SQL lives here."""
