"""Reading Kafka topics as whole record batches."""
