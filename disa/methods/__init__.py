"""One folder for each way of learning. `disa.method_table` lists them."""
