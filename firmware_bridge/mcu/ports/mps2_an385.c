/* A bare-metal port, for the Cortex-M3 board that QEMU calls mps2-an385. Start yours from it.
 *
 * The board has no motors, so two flywheels stand in for them. Input 0 is closed, as an e-stop at
 * rest is. Input 1 opens while the first flywheel is beyond 2 rad, like a limit switch.
 */
#include "../bridge.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000u)
#define UART_STATE REGISTER(0x40004004u)
#define UART_CONTROL REGISTER(0x40004008u)
#define UART_INTERRUPTS REGISTER(0x4000400Cu)
#define UART_DIVIDER REGISTER(0x40004010u)
#define SYSTICK_CONTROL REGISTER(0xE000E010u)
#define SYSTICK_RELOAD REGISTER(0xE000E014u)
#define INTERRUPT_ENABLE REGISTER(0xE000E100u)
#define RESET_CONTROL REGISTER(0xE000ED0Cu)

enum { UART_TX_FULL = 1, UART_RX_FULL = 2 };                /* in UART_STATE */
enum { UART_TX_ON = 1, UART_RX_ON = 2, UART_RX_WAKES = 8 }; /* in UART_CONTROL */
enum { UART_RX_INTERRUPT = 2 };                             /* in UART_INTERRUPTS */
enum { UART_RX_LINE = 1 };                                  /* in INTERRUPT_ENABLE */
enum { SYSTICK_ON_CORE_CLOCK_WITH_INTERRUPT = 7, RESET_REQUEST = 0x05FA0004 };

#define CORE_HZ 25000000u
#define BAUD 921600u
#define STEP_US 1000u
#define QUEUE_BYTES 1024u /* a power of two, so that the counts may wrap */

/* The serial line. Each count has one writer, so no lock is needed. */

typedef struct {
    volatile uint8_t bytes[QUEUE_BYTES];
    volatile uint32_t put, taken;
} queue;

static queue incoming, outgoing;
static volatile uint32_t steps;

static void on_byte(void)
{
    UART_INTERRUPTS = UART_RX_INTERRUPT;
    while (UART_STATE & UART_RX_FULL) {
        const uint8_t byte = (uint8_t)UART_DATA;
        if (incoming.put - incoming.taken < QUEUE_BYTES) {
            incoming.bytes[incoming.put % QUEUE_BYTES] = byte;
            incoming.put++;
        }
    }
}

static void send(void *context, const uint8_t *bytes, size_t count)
{
    (void)context;
    if (count <= QUEUE_BYTES - (outgoing.put - outgoing.taken)) {
        for (size_t i = 0; i < count; i++) {
            outgoing.bytes[outgoing.put++ % QUEUE_BYTES] = bytes[i];
        }
    }
}

static void on_tick(void)
{
    steps++;
}

/* Whole steps will do here. On a real board, read a timer that counts microseconds. */
static uint32_t now_us(void *context)
{
    (void)context;
    return steps * STEP_US;
}

/* What stands in for a robot */

#define INERTIA_KG_M2 0.01f
#define FRICTION_NM_S 0.1f

static bridge_reading flywheels[2];

static void turn_flywheels(void)
{
    const float step_s = STEP_US * 1e-6f;
    for (unsigned i = 0; i < 2; i++) {
        bridge_reading *wheel = &flywheels[i];
        const float torque_nm = wheel->torque_nm - FRICTION_NM_S * wheel->velocity_rad_s;
        wheel->velocity_rad_s += torque_nm / INERTIA_KG_M2 * step_s;
        wheel->position_rad += wheel->velocity_rad_s * step_s;
    }
}

static bool read_joint(void *context, unsigned index, bridge_reading *reading)
{
    (void)context;
    reading->position_rad = flywheels[index].position_rad;
    reading->velocity_rad_s = flywheels[index].velocity_rad_s;
    reading->torque_nm = flywheels[index].torque_nm;
    return true;
}

static void drive_joint(void *context, unsigned index, bool on, float torque_nm)
{
    (void)context;
    flywheels[index].torque_nm = on ? torque_nm : 0;
}

static bool read_imu(void *context, bridge_imu *sample)
{
    (void)context;
    sample->acceleration_m_s2[2] = 9.81f;
    return true;
}

static bridge_level read_input(void *context, unsigned index)
{
    (void)context;
    return index == 1 && flywheels[0].position_rad > 2 ? BRIDGE_OPEN : BRIDGE_CLOSED;
}

static const bridge_port port = {
    .joint_count = 2,
    .input_count = 2,
    .imu = BRIDGE_IMU_RATES,
    .emulated = true,
    .step_us = STEP_US,
    .max_torque_nm = {5, 5},
    .now_us = now_us,
    .send = send,
    .read_joint = read_joint,
    .drive_joint = drive_joint,
    .read_imu = read_imu,
    .read_input = read_input,
};

/* The main loop */

static void run(void)
{
    static bridge board;
    if (!bridge_init(&board, &port, 0)) {
        return;
    }
    UART_DIVIDER = CORE_HZ / BAUD;
    UART_CONTROL = UART_TX_ON | UART_RX_ON | UART_RX_WAKES;
    INTERRUPT_ENABLE = UART_RX_LINE;
    SYSTICK_RELOAD = CORE_HZ / 1000000u * STEP_US - 1;
    SYSTICK_CONTROL = SYSTICK_ON_CORE_CLOCK_WITH_INTERRUPT;

    for (uint32_t stepped = 0;;) {
        if (stepped != steps) { /* first, so that no flood of bytes can starve the watchdog */
            stepped = steps;
            turn_flywheels();
            bridge_step(&board); /* feed the chip's own watchdog here */
        }
        if (incoming.taken != incoming.put) {
            const uint8_t byte = incoming.bytes[incoming.taken % QUEUE_BYTES];
            incoming.taken++;
            bridge_receive(&board, &byte, 1);
        }
        if (outgoing.taken != outgoing.put && !(UART_STATE & UART_TX_FULL)) {
            UART_DATA = outgoing.bytes[outgoing.taken++ % QUEUE_BYTES];
        }
        __asm__ volatile("cpsid i" ::: "memory"); /* or one could come between test and sleep */
        if (stepped == steps && incoming.taken == incoming.put && outgoing.taken == outgoing.put) {
            __asm__ volatile("wfi");
        }
        __asm__ volatile("cpsie i" ::: "memory");
    }
}

/* What a C library and a vendor's start-up file would otherwise supply */

void *memset(void *to, int value, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ((volatile uint8_t *)to)[i] = (uint8_t)value; /* volatile, or this would call itself */
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ((volatile uint8_t *)to)[i] = ((const uint8_t *)from)[i];
    }
    return to;
}

extern uint8_t data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

/* A crash restarts the chip, which leaves every joint off. */
static void restart(void)
{
    RESET_CONTROL = RESET_REQUEST;
    for (;;) {
    }
}

void reset(void)
{
    memcpy(data_start, data_image, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    run();
    restart();
}

enum { RESET, NMI, HARD_FAULT, SYSTICK = 14, UART_RX, HANDLERS };

__attribute__((section(".vectors"), used)) static const struct {
    uint8_t *stack;
    void (*handlers[HANDLERS])(void);
} vectors = {
    stack_top,
    {[RESET] = reset, [NMI] = restart, [HARD_FAULT] = restart, [SYSTICK] = on_tick,
     [UART_RX] = on_byte},
};
