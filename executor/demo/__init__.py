"""`executor demo`: real workers and a real ledger, judged by a stand-in payment service."""
