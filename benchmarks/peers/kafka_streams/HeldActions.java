import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.internals.InternalProcessorContext;
import org.apache.kafka.streams.processor.internals.ProcessorNode;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.internals.WrappedStateStore;

/**
 * Keeps back all but a key's last action before each commit, in the record cache, as a KTable does.
 * An action is worded only when the cache lets it go.
 */
final class HeldActions {
  private final KeyValueStore<Bytes, byte[]> store;

  @SuppressWarnings({"unchecked", "rawtypes"})
  HeldActions(ProcessorContext<byte[], byte[]> context, Outputs outputs) {
    store = context.getStateStore("held");
    InternalProcessorContext<byte[], byte[]> internal = (InternalProcessorContext<byte[], byte[]>) context;
    ProcessorNode own = internal.currentNode();
    ((WrappedStateStore<?, Bytes, byte[]>) store).setFlushListener(record -> {
      ProcessorNode before = internal.currentNode();
      internal.setCurrentNode(own);
      try {
        outputs.action(Key.of(record.key().get()), ByteBuffer.wrap(record.value().newValue));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      } finally {
        internal.setCurrentNode(before);
      }
    }, false);
  }

  void put(Key key, Step last, double[] belief) {
    int end = last.issued.length;
    ByteBuffer packed = ByteBuffer.allocate(8 * (3 + belief.length));
    packed.putLong(last.ts).putLong(last.issued[end - 2]).putLong(last.issued[end - 1]);
    packed.asDoubleBuffer().put(belief);
    store.put(Bytes.wrap(key.bytes()), packed.array());
  }
}
