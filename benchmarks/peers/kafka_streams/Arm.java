import java.nio.ByteBuffer;

/** A user's arm and ramp bucket, from the worker's hash. */
record Arm(boolean holdout, long bucket) {
  static Arm of(String user) {
    ByteBuffer hash = Blake2b.of(Job.SALT + "\0" + user, 16);
    boolean holdout = Blake2b.share(hash.getLong(0)) < Job.HOLDOUT;
    return new Arm(holdout, Long.remainderUnsigned(hash.getLong(8), 10_000));
  }

  String name() {
    return holdout ? "holdout" : "treatment";
  }
}
