"""Why a figure is what it is: its causes, the hardware's limit, and where kernels spend time."""
