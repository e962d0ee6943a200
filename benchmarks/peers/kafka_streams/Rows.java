import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/** A key's state as bytes. It is binary by hand, as a team that cares for speed would have it. */
final class Rows {
  private final ByteBuffer out = ByteBuffer.allocate(1 << 20);

  static KeyState decode(byte[] row) {
    KeyState state = new KeyState();
    if (row == null) return state;
    ByteBuffer in = ByteBuffer.wrap(row);
    state.wake = in.getLong();
    read(in, state.pending);
    for (int count = in.getShort(); count > 0; count--) {
      Step step = new Step();
      step.ts = in.getLong();
      step.id = text(in);
      step.scenario = text(in);
      step.actionId = text(in);
      step.item = text(in);
      step.expectedCost = in.getDouble();
      step.bid = in.getDouble();
      step.price = in.getDouble();
      step.delta = in.getDouble();
      step.propensity = in.getDouble();
      read(in, step.credits);
      step.issued = new long[in.getShort()];
      for (int i = 0; i < step.issued.length; i++) step.issued[i] = in.getLong();
      state.steps.add(step);
    }
    return state;
  }

  /** Null when nothing is left of the key. */
  byte[] encode(KeyState state) {
    if (state.steps.isEmpty() && state.pending.isEmpty()) return null;
    out.clear().putLong(state.wake);
    write(state.pending);
    out.putShort((short) state.steps.size());
    for (Step step : state.steps) {
      out.putLong(step.ts);
      write(step.id);
      write(step.scenario);
      write(step.actionId);
      write(step.item);
      out.putDouble(step.expectedCost);
      out.putDouble(step.bid).putDouble(step.price).putDouble(step.delta).putDouble(step.propensity);
      write(step.credits);
      out.putShort((short) step.issued.length);
      for (long each : step.issued) out.putLong(each);
    }
    return Arrays.copyOf(out.array(), out.position());
  }

  private static String text(ByteBuffer in) {
    int length = in.getShort();
    if (length < 0) return null;
    in.position(in.position() + length);
    return new String(in.array(), in.position() - length, length, UTF_8);
  }

  private static void read(ByteBuffer in, List<Feedback> into) {
    for (int count = in.getShort(); count > 0; count--) {
      Feedback feedback = new Feedback();
      feedback.ts = in.getLong();
      feedback.kind = in.get();
      feedback.id = text(in);
      feedback.impressionId = text(in);
      feedback.amount = in.getDouble();
      into.add(feedback);
    }
  }

  private void write(String text) {
    if (text == null) {
      out.putShort((short) -1);
    } else {
      byte[] bytes = text.getBytes(UTF_8);
      out.putShort((short) bytes.length).put(bytes);
    }
  }

  private void write(List<Feedback> all) {
    out.putShort((short) all.size());
    for (Feedback feedback : all) {
      out.putLong(feedback.ts).put((byte) feedback.kind);
      write(feedback.id);
      write(feedback.impressionId);
      out.putDouble(feedback.amount);
    }
  }
}
