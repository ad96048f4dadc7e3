"""The shakedown: each arm on dummy weights, under the heaviest requests that its run will send."""
