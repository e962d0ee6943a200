import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.HexFormat;

/** The hash of RFC 7693, which the JDK lacks, so that arms, draws and ids are the worker's. */
final class Blake2b {
  private static final int BLOCK = 128;
  private static final long[] IV = {
      0x6a09e667f3bcc908L, 0xbb67ae8584caa73bL, 0x3c6ef372fe94f82bL, 0xa54ff53a5f1d36f1L,
      0x510e527fade682d1L, 0x9b05688c2b3e6c1fL, 0x1f83d9abfb41bd6bL, 0x5be0cd19137e2179L};
  private static final int[] SIGMA = (
      "0123456789abcdef" + "ea489fd61c02b753" + "b8c052fdae367194" + "7931dcbe265a40f8"
      + "905724afe1bc683d" + "2c6a0b834d75fe19" + "c51fed4a0763928b" + "db7ec13950f4862a"
      + "6fe9b308c2d714a5" + "a2847615fb9e3cd0").chars().map(c -> Character.digit(c, 16)).toArray();

  /** Eight bytes of a hash as a number from 0 to 1. */
  static double share(long bits) {
    return (bits >>> 11) * 0x1p-53;
  }

  static String hex(String text) {
    return HexFormat.of().formatHex(of(text, 16).array(), 0, 16);
  }

  static ByteBuffer of(String text, int size) {
    return of(text.getBytes(UTF_8), size);
  }

  /** The digest is the first `size` of the 64 bytes. */
  static ByteBuffer of(byte[] data, int size) {
    long[] h = IV.clone(), v = new long[16], m = new long[16];
    h[0] ^= 0x01010000L ^ size;
    for (int at = 0; at == 0 || at < data.length; at += BLOCK) {
      byte[] block = Arrays.copyOfRange(data, at, at + BLOCK);
      ByteBuffer.wrap(block).order(ByteOrder.LITTLE_ENDIAN).asLongBuffer().get(m);
      System.arraycopy(h, 0, v, 0, 8);
      System.arraycopy(IV, 0, v, 8, 8);
      v[12] ^= Math.min(data.length, at + BLOCK);
      if (at + BLOCK >= data.length) v[14] = ~v[14];
      for (int round = 0; round < 12; round++) round(v, m, round % 10 * 16);
      for (int i = 0; i < 8; i++) h[i] ^= v[i] ^ v[i + 8];
    }
    ByteBuffer digest = ByteBuffer.allocate(64);
    for (long word : h) digest.putLong(Long.reverseBytes(word));
    return digest.flip();
  }

  private static void round(long[] v, long[] m, int s) {
    mix(v, 0, 4, 8, 12, m, s);
    mix(v, 1, 5, 9, 13, m, s + 2);
    mix(v, 2, 6, 10, 14, m, s + 4);
    mix(v, 3, 7, 11, 15, m, s + 6);
    mix(v, 0, 5, 10, 15, m, s + 8);
    mix(v, 1, 6, 11, 12, m, s + 10);
    mix(v, 2, 7, 8, 13, m, s + 12);
    mix(v, 3, 4, 9, 14, m, s + 14);
  }

  private static void mix(long[] v, int i, int j, int k, int l, long[] m, int s) {
    long a = v[i], b = v[j], c = v[k], d = v[l];
    a += b + m[SIGMA[s]];
    d = Long.rotateRight(d ^ a, 32);
    c += d;
    b = Long.rotateRight(b ^ c, 24);
    a += b + m[SIGMA[s + 1]];
    d = Long.rotateRight(d ^ a, 16);
    c += d;
    b = Long.rotateRight(b ^ c, 63);
    v[i] = a;
    v[j] = b;
    v[k] = c;
    v[l] = d;
  }
}
