/** A click or purchase. `amount` is NaN until it is known. */
final class Feedback {
  long ts;
  int kind;
  String id, impressionId;
  double amount;

  static Feedback of(int kind, Event event) {
    Feedback feedback = new Feedback();
    Double amount = kind == Job.CLICK ? event.cost : event.price;
    feedback.ts = event.ts;
    feedback.kind = kind;
    feedback.id = event.id;
    feedback.impressionId = event.impression_id;
    feedback.amount = amount == null ? Double.NaN : amount;
    return feedback;
  }

  long deadline() {
    return ts + 2 * Job.GRACE_MS;
  }
}
