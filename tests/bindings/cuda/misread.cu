// fatbin does not look into base classes, so it takes the outer `N`, and the host compiler says no.
constexpr int N = 4;
struct Sizes { static constexpr int N = 8; };
struct Outer : Sizes { struct Row { int cells[N]; }; };
struct Simple { int cells[2]; };
extern "C" int misread_pointer(Outer::Row *, Simple) { return N; }
