import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonGenerator;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;

/** Words and forwards the messages of docs/messages.md. NaN is written as null. */
final class Outputs {
  private final ProcessorContext<byte[], byte[]> context;
  private final Model model;
  private final Decider decider;
  private final ByteArrayOutputStream buffer = new ByteArrayOutputStream(4096);
  private JsonGenerator json;

  Outputs(ProcessorContext<byte[], byte[]> context, Model model, Decider decider) {
    this.context = context;
    this.model = model;
    this.decider = decider;
  }

  void reward(Key key, Feedback feedback, Step step) throws IOException {
    String kind = feedback.kind == Job.CLICK ? "click" : "purchase", id = kind + ":" + feedback.id;
    double cost = feedback.kind == Job.CLICK ? feedback.amount : 0, revenue = feedback.amount - cost;
    begin(id, key, Arm.of(key.user()));
    json.writeStringField("kind", kind);
    json.writeNumberField("ts", feedback.ts);
    json.writeBooleanField("attributed", step != null);
    json.writeStringField("step_id", step == null ? null : step.id);
    json.writeStringField("scenario", step == null ? null : step.scenario);
    number("delta", step == null ? Double.NaN : step.delta);
    number("cost", cost);
    number("revenue", revenue);
    number("reward", step == null ? 0 : step.reward(cost, revenue));
    json.writeStringField("key", Blake2b.hex(key.text() + id));
    number("refunded", 0);
    json.writeStringField("item_id", step == null ? null : step.item);
    json.writeNullField("advertiser_id");
    boolean credited = step != null && feedback.kind == Job.PURCHASE;
    json.writeStringField("credit", credited ? step.wasClicked() ? "click" : "view" : null);
    json.writeStringField("cause", step == null ? "no_impression" : null);
    send("rewards", key.user().getBytes(UTF_8));
  }

  /** Takes what `HeldActions` has packed. */
  void action(Key key, ByteBuffer packed) throws IOException {
    long ts = packed.getLong(), id = packed.getLong(), choices = packed.getLong();
    double[] belief = new double[Model.STATES];
    packed.asDoubleBuffer().get(belief);
    Arm arm = Arm.of(key.user());
    begin(HexFormat.of().toHexDigits(id), key, arm);
    json.writeNumberField("ts", ts);
    json.writeNumberField("expires_at", ts + Job.WINDOW_MS);
    number("delta", decider.delta(choices));
    json.writeFieldName("gap_edges_ms");
    json.writeArray(model.gapEdgesMs, 0, model.gapEdgesMs.length);
    json.writeFieldName("plan");
    json.writeRawValue(model.plans[decider.served(choices)]);
    belief(belief);
    json.writeNumberField("ramp_bucket", arm.bucket());
    send("actions", key.bytes());
  }

  void trajectory(Key key, List<Step> steps, boolean capped) throws IOException {
    List<double[]> beliefs = new ArrayList<>();
    model.filter(steps, beliefs);
    String id = Blake2b.hex(key.text() + steps.get(0).ts + ",1," + steps.get(0).id);
    begin(id, key, Arm.of(key.user()));
    json.writeStringField("end", capped ? "cap" : "window");
    json.writeArrayFieldStart("steps");
    for (int i = 0; i < steps.size(); i++) step(steps.get(i), beliefs.get(i), i == 0);
    json.writeEndArray();
    send("trajectories", id.getBytes(UTF_8));
  }

  private void step(Step step, double[] belief, boolean first) throws IOException {
    int clicks = 0, issued = step.issued.length;
    double cost = 0, revenue = 0;
    for (Feedback credit : step.credits) {
      if (credit.kind == Job.CLICK) {
        clicks++;
        cost += credit.amount;
      } else {
        revenue += credit.amount;
      }
    }
    json.writeStartObject();
    json.writeStringField("id", step.id);
    json.writeNumberField("ts", step.ts);
    json.writeStringField("scenario", step.scenario);
    json.writeBooleanField("shown", true);
    json.writeNumberField("clicks", clicks);
    json.writeNumberField("purchases", step.credits.size() - clicks);
    number("bid", step.bid);
    number("price", step.price);
    number("delta", step.delta);
    number("cost", cost);
    number("revenue", revenue);
    number("reward", step.reward(cost, revenue));
    belief(belief);
    json.writeStringField("action_id", step.actionId);
    number("propensity", first && step.actionId == null && step.delta == 1 ? 1 : step.propensity);
    number("next_delta", issued == 0 ? Double.NaN : decider.delta(step.issued[issued - 1]));
    number("next_propensity", issued == 0 ? Double.NaN : decider.propensity(step.issued[issued - 1]));
    if (!Double.isNaN(step.expectedCost)) number("expected_cost", step.expectedCost);
    if (step.item != null) json.writeStringField("item_id", step.item);
    json.writeEndObject();
  }

  private void belief(double[] belief) throws IOException {
    json.writeFieldName("belief");
    json.writeArray(belief, 0, belief.length);
    json.writeNumberField("model", model.version);
  }

  private void number(String name, double value) throws IOException {
    if (Double.isNaN(value)) json.writeNullField(name);
    else json.writeNumberField(name, value);
  }

  private void begin(String id, Key key, Arm arm) throws IOException {
    buffer.reset();
    json = Event.JSON.getFactory().createGenerator(buffer);
    json.writeStartObject();
    json.writeNumberField("v", 1);
    json.writeStringField("id", id);
    json.writeStringField("user_id", key.user());
    json.writeStringField("category_id", key.category());
    json.writeStringField("arm", arm.name());
  }

  private void send(String sink, byte[] key) throws IOException {
    json.writeEndObject();
    json.close();
    context.forward(new Record<>(key, buffer.toByteArray(), context.currentSystemTimeMs()), sink);
  }
}
