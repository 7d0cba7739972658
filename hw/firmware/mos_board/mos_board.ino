// A board of metal-oxide gas sensors for Vedette. The wiring is in docs/gas-hardware.md.
// It prints ADC counts, and leaves resistance and baseline to the box.

struct Sensor {
  const char *name;  // letters, digits and underscores
  uint8_t pin;
};

const Sensor SENSORS[] = {
    {"mq2", A0}, {"mq3", A1}, {"mq4", A2}, {"mq5", A3}, {"mq8", A4}, {"mq135", A5},
};

const uint32_t BAUD = 115200;
const uint32_t PERIOD_MS = 500;
const uint32_t AVERAGE_US = 100000;  // whole cycles of 50 Hz and of 60 Hz, so that hum cancels
const uint8_t ROWS_BETWEEN_HEADERS = 10;
const uint8_t SENSOR_COUNT = sizeof SENSORS / sizeof SENSORS[0];

uint32_t due_ms;
uint8_t rows_since_header;

void print_header() {
  Serial.print("millis");
  for (const Sensor &sensor : SENSORS) {
    Serial.print(',');
    Serial.print(sensor.name);
  }
  Serial.println();
}

void measure_counts(float counts[]) {
  uint32_t sums[SENSOR_COUNT] = {};
  uint16_t rounds = 0;
  const uint32_t start_us = micros();
  do {
    for (uint8_t i = 0; i < SENSOR_COUNT; i++) {
      analogRead(SENSORS[i].pin);  // the first reading still holds some of the last pin's charge
      sums[i] += analogRead(SENSORS[i].pin);
    }
    rounds++;
  } while (micros() - start_us < AVERAGE_US);
  for (uint8_t i = 0; i < SENSOR_COUNT; i++) {
    counts[i] = float(sums[i]) / rounds;
  }
}

void print_row(const float counts[]) {
  Serial.print(due_ms);
  for (uint8_t i = 0; i < SENSOR_COUNT; i++) {
    Serial.print(',');
    Serial.print(counts[i], 2);
  }
  Serial.println();
}

void setup() {
  Serial.begin(BAUD);
  Serial.println();  // ends whatever the boot loader printed
}

void loop() {
  // A signed difference stays right when millis() wraps, after 49 days.
  const int32_t late_ms = millis() - due_ms;
  if (late_ms < 0) {
    return;
  }
  due_ms += late_ms / PERIOD_MS * PERIOD_MS;  // rows missed during a delay are skipped
  float counts[SENSOR_COUNT];
  measure_counts(counts);
  if (rows_since_header == 0) {
    print_header();  // repeated, for a reader that joins late
  }
  rows_since_header = (rows_since_header + 1) % ROWS_BETWEEN_HEADERS;
  print_row(counts);
  due_ms += PERIOD_MS;
}
