import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** The first hop: checks, keys by user, and tells every partition how far this task has read. */
final class Ingest extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
  private final String prefix;
  private final Map<TopicPartition, Long> endOffsets;
  private final Map<String, Integer> kinds = new HashMap<>();
  private final long[] progress = new long[4], ends = new long[4];
  private long told;

  Ingest(String prefix, Map<TopicPartition, Long> endOffsets) {
    this.prefix = prefix;
    this.endOffsets = endOffsets;
  }

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    super.init(context);
    for (int kind = Job.IMPRESSION; kind <= Job.PURCHASE; kind++) {
      String topic = prefix + Job.INPUTS[kind];
      kinds.put(topic, kind);
      ends[kind] = endOffsets.get(new TopicPartition(topic, context.taskId().partition()));
      if (ends[kind] == 0) progress[kind] = Job.END_OF_TIME;
    }
    context.schedule(Duration.ofMillis(250), PunctuationType.WALL_CLOCK_TIME, this::mark);
  }

  private void mark(long nowMs) {
    long least = Math.min(progress[1], Math.min(progress[2], progress[3]));
    if (least == told) return;
    told = least;
    byte task = (byte) context().taskId().partition();
    byte[] marker = ByteBuffer.allocate(10).put((byte) Job.MARKER).put(task).putLong(least).array();
    context().forward(new Record<>(new byte[0], marker, nowMs), "to-events");
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    RecordMetadata origin = context().recordMetadata().get();
    int kind = kinds.get(origin.topic());
    byte[] raw = record.value();
    try {
      Event event = Event.READER.readValue(raw);
      event.check(context().currentSystemTimeMs());
      progress[kind] = Math.max(progress[kind], event.ts);
      byte[] value = ByteBuffer.allocate(1 + raw.length).put((byte) kind).put(raw).array();
      byte[] user = event.user_id.getBytes(UTF_8);
      context().forward(new Record<>(user, value, record.timestamp()), "to-events");
    } catch (IOException refused) {
      context().forward(record, "refused");
    }
    if (origin.offset() + 1 >= ends[kind]) progress[kind] = Job.END_OF_TIME; // as with --bounded
  }
}
