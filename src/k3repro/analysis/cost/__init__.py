"""What tokens cost: throughput, published or measured, set against prices."""
