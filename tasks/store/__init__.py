"""Store: a closed run goes to the warehouse and gets its report, and is found again."""
