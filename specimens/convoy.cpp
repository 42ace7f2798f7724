// A convoy on a std::mutex, behind templates and namespaces.
#include <mutex>
#include <thread>
#include <vector>

#include "specimen.h"

namespace shop {
std::mutex ledger_lock;

template <typename Amount> struct Ledger {
    FUNCTION void guilty(Amount) { SPIN(8 * MS); }
    FUNCTION void innocent() { SPIN(MS); }
};
} // namespace shop

int main() {
    std::vector<std::thread> threads;
    for (int i = 0; i < 3; i++) {
        threads.emplace_back([] {
            shop::Ledger<long> ledger;
            for (int round = 0; round < 25; round++) {
                {
                    std::lock_guard<std::mutex> held(shop::ledger_lock);
                    ledger.guilty(round);
                }
                ledger.innocent();
            }
        });
    }
    for (auto &thread : threads) thread.join();
}
