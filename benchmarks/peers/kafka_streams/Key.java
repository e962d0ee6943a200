import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;

/** A user and a category, and the JSON pair of the two. */
record Key(String user, String category, byte[] bytes) {
  static Key of(String user, String category) throws IOException {
    return new Key(user, category, Event.JSON.writeValueAsBytes(new String[] {user, category}));
  }

  static Key of(byte[] bytes) throws IOException {
    String[] pair = Event.JSON.readValue(bytes, String[].class);
    return new Key(pair[0], pair[1], bytes);
  }

  String text() {
    return new String(bytes, UTF_8);
  }
}
