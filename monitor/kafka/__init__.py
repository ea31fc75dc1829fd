"""Reading Kafka topics as whole record batches.

`reader.TopicReader` is the entry point. It joins two loops:

- About once a second it refreshes the metadata: `cluster` asks who leads each partition and where
  the partition ends, over the kafka-python connections of `client`. `topic_state` takes the answer
  in, and moves a position where the log is no longer the one that was being read.
- `fetcher` keeps one fetch going to each broker, in the wire format of `fetch_protocol`. `batches`
  and the compiled `kernels` turn the responses into columns.
"""
