import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** An impression, the feedback credited to it, and the actions issued after it. */
final class Step {
  long ts;
  String id, scenario, actionId, item;
  double bid, price, delta, expectedCost, propensity = Double.NaN;
  final List<Feedback> credits = new ArrayList<>(0);
  /** Pairs of an action's id and its choices, as `Decider` packs them. */
  long[] issued = {};

  static Step of(Event event) {
    Step step = new Step();
    step.ts = event.ts;
    step.id = event.id;
    step.scenario = event.scenario;
    step.actionId = event.action_id;
    step.item = event.item_id;
    step.expectedCost = event.bid == null || event.pctr == null ? Double.NaN : event.bid * event.pctr;
    step.bid = event.bid == null ? 0 : event.bid;
    step.price = event.price == null ? 0 : event.price;
    step.delta = event.delta == null ? 1 : event.delta;
    return step;
  }

  boolean isAfter(Step other) {
    return ts > other.ts || ts == other.ts && id.compareTo(other.id) > 0;
  }

  /** 0 for none, 1 for a click and 2 for a purchase. */
  int response() {
    int response = 0;
    for (Feedback credit : credits) response = Math.max(response, credit.kind - 1);
    return response;
  }

  boolean wasClicked() {
    for (Feedback credit : credits) if (credit.kind == Job.CLICK) return true;
    return false;
  }

  void issue(long actionId, long choices) {
    int length = issued.length;
    if (length > 0 && issued[length - 2] == actionId) return;
    issued = Arrays.copyOf(issued, length + 2);
    issued[length] = actionId;
    issued[length + 1] = choices;
  }

  double reward(double cost, double revenue) {
    return Job.REVENUE_WEIGHT * revenue - (delta > 1 ? Job.BOOST_MARKUP : 1) * cost;
  }
}
